#!/bin/sh
# Installs conda-forge's Helm for the chart's tests, as root and with micromamba.
set -eu
prefix=/opt/helm
install_for() {
    # A failed try leaves a folder that micromamba then refuses.
    rm -rf $prefix
    micromamba create --quiet --yes --prefix $prefix --platform "$1" --channel conda-forge kubernetes-helm
}

if install_for "linux-$(uname -m | sed s/x86_//)"; then
    ln -sf $prefix/bin/helm /usr/local/bin/helm
    exit
fi

# Where there is no build for this processor, the static one for x86 runs under emulation.
install_for linux-64
sh "$(dirname "$0")/apt_install.sh" qemu-user-static
cat > /usr/local/bin/helm <<END
#!/bin/sh
# Helm gets one thread, since Go's concurrency is the hardest part to emulate.
export GOMAXPROCS=1 GOGC=off GODEBUG=asyncpreemptoff=1
exec qemu-x86_64-static $prefix/bin/helm "\$@"
END
chmod +x /usr/local/bin/helm
