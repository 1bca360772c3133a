# shellcheck shell=bash
# The releases of Octavia. Each has a Python environment of its own, with the libraries of its time.

NEWEST_OCTAVIA=19
# 15.0.0 and 16.0.0 name no port for an additional VIP. Python 3.9 is CentOS Stream 9's.
declare -A OLD_OCTAVIA=(
    [15]="3.9 octavia==15.0.0 octavia-lib==3.6.0 openstacksdk==4.0.0"
    [16]="3.9 octavia==16.0.0 octavia-lib==3.8.0 openstacksdk==4.4.0"
    [17]="system octavia==17.0.0 octavia-lib==3.10.0 openstacksdk==4.7.1"
    [18]="system octavia==18.0.0 octavia-lib==3.11.0 openstacksdk==4.10.0"
)

# python_of VERSION: print an interpreter's path. Debian has only one version, so others come from conda-forge.
python_of() {
    local prefix=$CACHE/python-$1
    [ "$1" != system ] || { echo /usr/bin/python3; return; }
    if [ ! -e "$prefix/complete" ]; then
        rm -rf "$prefix"
        micromamba create -qy --prefix "$prefix" --override-channels -c conda-forge "python=$1" >&2 ||
            die "cannot install Python $1 from conda-forge; put micromamba on PATH"
        touch "$prefix/complete"
    fi
    echo "$prefix/bin/python"
}

# octavia_environment RELEASE: install it if need be, and print its directory.
octavia_environment() {
    local directory=$CACHE/octavia-$1 wanted python
    [ "$1" != $NEWEST_OCTAVIA ] || { echo "$VENV"; return; }
    [ -n "${OLD_OCTAVIA[$1]-}" ] || die "no Octavia $1: say 15 to $NEWEST_OCTAVIA"
    read -ra wanted <<<"${OLD_OCTAVIA[$1]} gunicorn<24 pip pymysql pytest setuptools<81"
    if [ "$(cat "$directory/versions" 2>/dev/null)" != "${wanted[*]}" ]; then
        python=$(python_of "${wanted[0]}") || exit
        rm -rf "$directory"
        "$VENV/bin/uv" venv --quiet --python "$python" "$directory" || exit
        "$VENV/bin/uv" pip install --quiet --python "$directory/bin/python" "${wanted[@]:1}" || exit
        echo "${wanted[*]}" >"$directory/versions"
    fi
    echo "$directory"
}

# The seed has the newest release's tables, so an older one makes its own.
migrate_old_octavia() {
    [ "$OCTAVIA" != $NEWEST_OCTAVIA ] || return 0
    sql 'drop database octavia; create database octavia character set utf8'
    VENV=$STATE/octavia-release manage octavia-db-manage upgrade head
}
