# shellcheck shell=bash
# Builds file systems of Debian 13, "trixie", for build-root and build-disk.

# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

# shellcheck disable=SC2034 # The scripts that load this file use it.
engine_packages=docker.io,docker-cli,podman,crun,runc,catatonit,netavark,nftables,iptables,iproute2,procps,mount

# debian_source prints an apt source for Debian 13, on the mirror that this machine uses.
debian_source() {
	local mirror
	# shellcheck disable=SC2016 # apt expands these.
	mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' 'Created-By: Packages' |
		awk '$1 == "Debian" && NF == 2 && !found++ { print $2 }')
	[ -n "$mirror" ] || die "apt knows no Debian mirror; run apt-get update, or on Ubuntu use a Debian virtual machine"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main"
}

# bootstrap DIR MMDEBSTRAP_OPTION... installs Debian 13 in DIR.
bootstrap() {
	local source
	source=$(debian_source) || exit
	unshare --mount mmdebstrap --mode=root \
		--aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Check-Date "false"' \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
		"${@:2}" trixie "$1" "$source" >"$1.log" 2>&1 || {
		tail -n 20 "$1.log" >&2
		die "mmdebstrap could not install Debian 13"
	}
}

# build_once NAME MESSAGE prints the directory that the caller's function "build"
# has filled. The function runs there, as root, whenever the caller or this file has changed.
build_once() {
	local cache=$HUTCH_DEV_DIR/$1 recipe
	recipe=$(cat "$scripts/${0##*/}" "$scripts/trixie.sh" | cksum | cut -d' ' -f1)
	if [ ! -d "$cache/$recipe" ]; then
		debian_like || die "Debian 13 is installed with apt; use Debian, in a virtual machine if need be"
		# shellcheck disable=SC2119 # Those scripts take no arguments.
		become_root
		"$scripts/install-packages" mmdebstrap
		make_dev_dir
		umask 022
		exec 9>"$cache.lock"
		flock 9
	fi
	if [ ! -d "$cache/$recipe" ]; then
		say "$2"
		rm -rf --one-file-system "$cache"
		mkdir -p "$cache/work"
		(cd "$cache/work" && build)
		mv "$cache/work" "$cache/$recipe"
	fi
	echo "$cache/$recipe"
}
