ARG BASE
FROM scratch AS downloads
ARG FILES
ADD --checksum=sha256:38ff1a460bc70a700fdf478a83a39e7655bfc1e07cbdef70d4f9362916cd7b35 $FILES/stations.csv /

FROM $BASE AS sorted
RUN --mount=from=downloads,target=/in sort -t, -k2n /in/stations.csv | gzip -n > /stations.csv.gz

FROM $BASE
WORKDIR /app
COPY --from=sorted --chmod=444 /stations.csv.gz data/
RUN ["ln", "data/stations.csv.gz", "latest.gz"]
RUN rm -r /usr/share/doc && mv /usr/share/common-licenses licenses
