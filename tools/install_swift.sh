#!/usr/bin/env bash
# Install Debian 13's Swift 6 into a folder, and write FOLDER/bin/swift, which is all that PATH needs.
# It takes a few minutes, about 3.5 GB and root, on Debian or Ubuntu. Only debootstrap is installed outside the folder.
# Usage: tools/install_swift.sh FOLDER
set -euo pipefail
folder=$(realpath -m "$1")
system=$folder/debian
[ -x "$folder/bin/swift" ] && exit 0
export DEBIAN_FRONTEND=noninteractive

if ! command -v debootstrap >/dev/null; then
    apt-get update -qq
    apt-get install -qq --yes debootstrap
fi
[ -x "$system/usr/bin/apt-get" ] || debootstrap --variant=minbase trixie "$system"
chroot "$system" apt-get update -qq
# The libraries are those that a Python which was built for the host may load, as it will see this /usr.
chroot "$system" apt-get install -qq --yes --no-install-recommends \
    swiftlang swiftlang-dev g++ git libbz2-1.0 libffi8 liblzma5 libsqlite3-0

# Swift finds its parts at fixed paths. So each run gets a mount namespace of its own, with Debian 13's in place.
mkdir -p "$folder/bin"
cat >"$folder/bin/swift" <<'SCRIPT'
#!/bin/sh
exec unshare --mount sh -ec '
    for part in etc/alternatives usr; do mount --bind "$0/$part" "/$part"; done
    exec /usr/bin/swift "$@"' "$(dirname "$0")/../debian" "$@"
SCRIPT
chmod +x "$folder/bin/swift"
