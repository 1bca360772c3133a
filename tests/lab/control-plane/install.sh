# shellcheck shell=bash
# What the control plane needs, installed once into the cache.

REPLACED=ovn-octavia-provider==11.0.0
TERRAFORM=(terraform=1.15.5 terraform-provider-openstack=1.31.0)

install_packages() {
    local want=(mariadb-server libmariadb-dev pkg-config iproute2 curl jq procps python3-venv python3-dev gcc) missing=() p
    if [ "$OVN_ROOT" = / ]; then
        want+=(ovn-central ovn-host openvswitch-switch)
    else
        want+=(mmdebstrap debian-archive-keyring)
    fi
    for p in "${want[@]}"; do
        [ "$(dpkg-query -W -f='${db:Status-Status}' "$p" 2>/dev/null)" = installed ] || missing+=("$p")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
        install -qq -y --no-install-recommends "${missing[@]}"
}

install_ovn() {
    [ ! -x "$OVN_ROOT/usr/bin/ovn-northd" ] || return 0
    # The mirror is the one apt already uses for this host's own release.
    local mirror
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' \
        "Codename: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" | sed -n 1p)
    rm -rf "$OVN_ROOT.new"
    mmdebstrap --quiet --variant=extract --include=ovn-central,ovn-host,openvswitch-switch \
        "${OVN_SUITE:-trixie}" "$OVN_ROOT.new" ${mirror:+"$mirror"}
    mv -T "$OVN_ROOT.new" "$OVN_ROOT"
}

pip_install() { "$VENV/bin/uv" pip install --quiet --python "$VENV/bin/python" "$@"; }

# Neither provider is in the environment: each has a directory, and one is on PYTHONPATH.
install_python() {
    ! cmp -s "$PARTS/requirements.txt" "$VENV/requirements.txt" || return 0
    rm -rf "$VENV" "$CACHE"/{replaced,wheels} "$SEED"
    # Debian's build is optimised, and often much faster than another on PATH.
    /usr/bin/python3 -m venv "$VENV"
    "$VENV/bin/pip" install -q uv
    pip_install -r "$PARTS/requirements.txt"
    pip_install --no-deps --target "$CACHE/replaced" "$REPLACED"
    # OpenStack's programs load far faster with fewer garbage collections.
    echo 'import gc; gc.set_threshold(100_000)' >"$(echo "$VENV"/lib/python*/site-packages)/collect-rarely.pth"
    cp "$PARTS/requirements.txt" "$VENV/"
}

# The namespace reaches no package index. This is what the manual's pip commands fetch.
download_wheels() {
    local wanted=(flit_core wheel packaging "$REPLACED")
    [ "$(cat "$CACHE/wheels/names" 2>/dev/null)" != "${wanted[*]}" ] || return 0
    "$VENV/bin/pip" download -q --no-deps --dest "$CACHE/wheels.new" "${wanted[@]}"
    echo "${wanted[*]}" >"$CACHE/wheels.new/names"
    rm -rf "$CACHE/wheels"
    mv -T "$CACHE/wheels.new" "$CACHE/wheels"
}

# Debian has neither program. Only one test needs them, so a failure here fails that test and no other.
install_terraform() {
    local new=$CACHE/terraform.new
    [ "$(cat "$CACHE/terraform/versions" 2>/dev/null)" != "${TERRAFORM[*]}" ] || return 0
    rm -rf "$new" "$CACHE/terraform"
    if micromamba create -qy --prefix "$new" --override-channels -c conda-forge "${TERRAFORM[@]}" >&2; then
        echo "${TERRAFORM[*]}" >"$new/versions"
        mv -T "$new" "$CACHE/terraform"
    else
        say "micromamba is missing or could not install ${TERRAFORM[*]}, so the test of Terraform will fail"
    fi
}

# manage SERVICE ARGS...: run a service's own database tool.
manage() {
    local log=$STATE/log/$1.log tool=$VENV/bin/$1 config=$STATE/etc/${1%%-*}.conf; shift
    inside "$tool" --config-file "$config" "$@" >>"$log" 2>&1 || { tail "$log" >&2; die "failed: $tool $1"; }
}

id_of() { api "$KEYSTONE_URL/v3/$1?name=$2" | jq -r ".$1[0].id"; }

# grant USER ROLE, in the project of the same name.
grant() {
    api -X PUT "$KEYSTONE_URL/v3/projects/$(id_of projects "$1")/users/$(id_of users "$1")/roles/$(id_of roles "$2")"
}

fill_keystone() {
    local entry id face
    manage keystone-manage db_sync
    manage keystone-manage fernet_setup --keystone-user root --keystone-group root
    manage keystone-manage bootstrap --bootstrap-password "$PASSWORD" --bootstrap-region-id RegionOne \
        --bootstrap-{public,internal}-url="$KEYSTONE_URL/v3"
    serve keystone keystone "$KEYSTONE_URL"
    await keystone token
    # shellcheck disable=SC2034 # api reads it
    TOKEN=$(token)
    # The account also stands in for Nova: binding:profile needs the service role.
    grant admin service
    api -o /dev/null "$KEYSTONE_URL/v3/projects" --json '{"project": {"name": "tenant"}}'
    api -o /dev/null "$KEYSTONE_URL/v3/users" --json "{\"user\": {\"name\": \"tenant\", \"password\": \"$PASSWORD\"}}"
    grant tenant member
    for entry in "network=$NEUTRON_URL" "load-balancer=$OCTAVIA_URL"; do
        id=$(api "$KEYSTONE_URL/v3/services" --json "{\"service\": {\"type\": \"${entry%%=*}\"}}" | jq -r .service.id)
        for face in public internal; do
            api -o /dev/null "$KEYSTONE_URL/v3/endpoints" --json "$(jq -n --args \
                '$ARGS.positional | {endpoint: {service_id: .[0], interface: .[1], url: .[2], region_id: "RegionOne"}}' \
                "$id" "$face" "${entry#*=}")"
        done
    done
}

# The migrated SQL databases, Keystone's keys and the password, which every "up" copies.
make_seed() {
    local neutron octavia
    [ ! -d "$SEED" ] || return 0
    PASSWORD=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
    prepare
    mkdir -m 700 "$STATE/keys"
    inside mariadb-install-db "${SQL[@]}" --skip-test-db >"$STATE/log/sql-install.log" 2>&1
    start_sql
    sql "$(printf 'create database %s character set utf8;' keystone neutron octavia)"
    manage neutron-db-manage upgrade heads & neutron=$!
    manage octavia-db-manage upgrade head & octavia=$!
    fill_keystone
    wait "$neutron"
    wait "$octavia"
    sql shutdown
    while alive mariadb; do sleep 0.1; done
    down
    trap - EXIT
    rm -rf "$SEED.new"
    mkdir -m 700 "$SEED.new"
    cp -a "$STATE"/{sql,keys} "$SEED.new/"
    echo "$PASSWORD" >"$SEED.new/password"
    mv -T "$SEED.new" "$SEED"
}

install_all() {
    mkdir -p "$CACHE"
    install_packages
    install_ovn
    install_python
    download_wheels
    install_terraform
    make_seed
}
