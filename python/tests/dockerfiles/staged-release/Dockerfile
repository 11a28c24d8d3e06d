ARG BASE
FROM tasks/common AS build
ARG VERSION=2.1
COPY . .
RUN make VERSION=$VERSION DESTDIR=/out install

FROM build AS test
RUN false

FROM $BASE
LABEL org.opencontainers.image.title="wordcount"
COPY --from=build /out/ /app/
COPY --from=build /app /usr/src/wordcount
ENV PATH=/app/bin:$PATH
