# An image whose first launch of ffmpeg is fast. Build it in a folder that holds myld's package.
FROM debian:13
RUN apt-get update && apt-get install --yes --no-install-recommends ffmpeg

COPY myld_*_amd64.deb /tmp/
RUN dpkg --install /tmp/myld_*.deb && myldctl install --yes

# A container has a seccomp filter, so reading ahead needs consent.
ENV MYLD_CACHE=closure

# Last, since a library that changes afterwards outdates the closure. Train with a command like the real ones.
RUN myldctl cache train -- ffmpeg -f lavfi -i testsrc=duration=1 -f null -

ENTRYPOINT ["ffmpeg"]
