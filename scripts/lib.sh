# shellcheck shell=bash
# Shared by the scripts here. It must load in bash 3.2, which macOS has.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# Private engines and cached images live here. The path must be short, because
# it holds Unix sockets.
export HUTCH_DEV_DIR=${HUTCH_DEV_DIR:-/var/lib/hutch-dev}

# Debian keeps dockerd and ip out of an ordinary user's PATH.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { printf '%s\n' "$*" >&2; }

die() {
	say "error: $*"
	exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

debian_like() { [ "$(uname -s)" = Linux ] && have apt-get && have dpkg-query; }

# become_root ARGS... runs the calling script again under sudo, unless it is root already.
become_root() {
	[ "$(id -u)" != 0 ] || return 0
	have sudo || die "${0##*/} needs root and sudo is not installed; run it as root"
	exec sudo env "HUTCH_DEV_DIR=$HUTCH_DEV_DIR" "HUTCH_DEV_GOGC=${HUTCH_DEV_GOGC:-}" "$scripts/${0##*/}" "$@"
}

# ask_for_sudo PURPOSE asks for the password now, while nothing else is writing to the terminal.
ask_for_sudo() {
	if [ "$(id -u)" != 0 ] && have sudo; then
		say "The tests use sudo to $1."
		sudo true
	fi
}

# make_dev_dir creates the state directory. Root runs engines from files in it,
# so it must be root's own.
make_dev_dir() {
	case $HUTCH_DEV_DIR in
	[!/]* | *[!A-Za-z0-9/._-]*) die "HUTCH_DEV_DIR must be an absolute path of letters, digits and ._-" ;;
	esac
	[ ${#HUTCH_DEV_DIR} -le 40 ] || die "HUTCH_DEV_DIR is too long for a Unix socket; use at most 40 characters"
	(umask 022 && mkdir -p "$HUTCH_DEV_DIR")
	if [ -L "$HUTCH_DEV_DIR" ] || [ ! -O "$HUTCH_DEV_DIR" ]; then
		die "$HUTCH_DEV_DIR is not a directory of root's; set HUTCH_DEV_DIR to a new path"
	fi
}

# make_account NAME [SHELL] creates a user with no password or home, unless there is one. The
# user gets subordinate IDs. Two may ask at once, so failing to add one who then exists is fine.
make_account() {
	id "$1" >/dev/null 2>&1 || useradd --no-create-home --home-dir /nonexistent --shell "${2:-/usr/sbin/nologin}" "$1" ||
		id "$1" >/dev/null
}

# endpoint NAME prints the address of a private engine.
endpoint() { echo "unix://$HUTCH_DEV_DIR/engines/$1/api/sock"; }

# docker_at ENDPOINT ARGS... runs the docker client against one engine.
docker_at() { DOCKER_CONTEXT='' DOCKER_HOST=$1 docker "${@:2}"; }

# answers ENDPOINT succeeds if an engine is serving there.
answers() {
	local limit=
	have timeout && limit='timeout -s KILL 10'
	DOCKER_CONTEXT='' DOCKER_HOST=$1 $limit docker version >/dev/null 2>&1
}
