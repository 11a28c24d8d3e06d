FROM tasks/common
RUN apt-get install -y --no-install-recommends cron
RUN useradd --create-home clerk && mkdir ledgers backups && chown clerk ledgers backups
COPY --chown=clerk <<2025.csv <<2026.csv ledgers/
rent,100
2025.csv
rent,120
2026.csv
RUN echo '0 3 * * * tar czf /app/backups/ledgers.tgz -C /app ledgers' | su clerk -c 'crontab -'
CMD cron && echo ready
