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
chroot "$system" apt-get install -qq --yes --no-install-recommends swiftlang swiftlang-dev g++ git

# Swift finds its parts at fixed paths. So each run gets a mount namespace of its own, with Debian 13's in place.
# The vpack that a Swift program starts gets the host's back, as its Python may live there.
mkdir -p "$folder/bin" "$folder/inside"
cat >"$folder/inside/vpack" <<'SCRIPT'
#!/bin/sh
exec unshare --mount sh -ec 'umount --lazy /etc/alternatives /usr; PATH=$0 exec vpack "$@"' "$VPACK_HOST_PATH" "$@"
SCRIPT
cat >"$folder/bin/swift" <<'SCRIPT'
#!/bin/sh
exec unshare --mount sh -ec '
    for part in etc/alternatives usr; do mount --bind "$0/debian/$part" "/$part"; done
    export VPACK_HOST_PATH="$PATH" PATH="$0/inside:$PATH"
    exec /usr/bin/swift "$@"' "$(realpath "$(dirname "$0")/..")" "$@"
SCRIPT
chmod +x "$folder/inside/vpack" "$folder/bin/swift"
