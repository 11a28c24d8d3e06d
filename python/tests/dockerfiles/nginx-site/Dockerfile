FROM tasks/common
RUN apt-get install -y --no-install-recommends nginx-light && rm -rf /var/lib/apt/lists/*
COPY --chown=www-data:www-data site /app/site
COPY <<'CONF' /etc/nginx/sites-enabled/default
server {
    listen 127.0.0.1:8080;
    root /app/site;
    location /echo { return 200 "$request_method $uri"; }
}
CONF
COPY entrypoint.sh /
RUN chmod +x /entrypoint.sh && sed -i 's/^worker_processes .*/worker_processes 2;/' /etc/nginx/nginx.conf
EXPOSE 8080
STOPSIGNAL SIGQUIT
HEALTHCHECK CMD curl -f http://127.0.0.1:8080/
ENTRYPOINT ["/entrypoint.sh"]
CMD ["nginx", "-g", "daemon off;"]
