# shellcheck shell=bash
# Octavia's API and driver agent, and the provider that they load.

# Installs the wheel as an operator does: pip checks its pins against the release, and may fetch nothing.
add_wheel() {
    local release=$STATE/octavia-release
    "$release/bin/python" -m venv --without-pip "$STATE/environment"
    echo "import site; site.addsitedir('$(echo "$release"/lib/python*/site-packages)')" \
        >"$(echo "$STATE"/environment/lib/python*/site-packages)/octavia.pth"
    env -u PYTHONPATH "$STATE/environment/bin/python" -m pip install --quiet --disable-pip-version-check \
        --no-index "${WHEEL:?name the output of packaging/build-wheel}"
}

install_provider() {
    rm -rf "$STATE"/{provider,environment,etc/driver-agent.d}
    mkdir "$STATE/etc/driver-agent.d"
    case $1 in
        replaced) ln -s "$CACHE/replaced" "$STATE/provider" ;;
        ours) pip_install --no-deps --no-build-isolation --no-cache --target "$STATE/provider" \
                  "${WHEEL:-$PARTS/../../../packaging/octavia-driver}"
              printf '[driver_agent]\nenabled_provider_agents =\n' >"$STATE/etc/driver-agent.d/no-agent.conf" ;;
        wheel) add_wheel ;;
        /*) ln -s "$1" "$STATE/provider" ;;
        *) die "no provider named $1: say ours, wheel, replaced or a directory" ;;
    esac
    echo "$1" >"$STATE/provider-name"
}

# shellcheck disable=SC2016 # the inner shells expand their arguments
start_octavia() {
    local release=$STATE/octavia-release agent api flags=()
    local python=$release/bin/python
    # The replaced provider only knows the default socket directory: give it a private one.
    agent=(unshare --mount sh -c 'mount -t tmpfs tmpfs /run && ln -s "$0" /run/octavia && exec "$@"' "$STATE/octavia")
    api=("${agent[@]}")
    if [ "$(<"$STATE/provider-name")" = wheel ]; then
        # As in containers: the driver agent has no capability and cannot write to /run, and the API has none of
        # its sockets.
        local cover=(env -C / unshare --mount sh -c 'mount -t tmpfs -o ro tmpfs "$0" && exec "$@"')
        python=$STATE/environment/bin/python
        agent=("${cover[@]}" /run setpriv --bounding-set=-all env OS_DEFAULT__METRICS_LISTEN=127.0.0.1:9477)
        api=("${cover[@]}" "$STATE/octavia")
    fi
    [ ! "$release" -ef "$VENV" ] || flags=(--no-control-socket)
    rm -f "$STATE"/octavia/{status,get,stats}.sock
    spawn octavia-driver-agent "${agent[@]}" "$python" "$release/bin/octavia-driver-agent" \
        --config-file "$STATE/etc/octavia.conf" --config-dir "$STATE/etc/driver-agent.d"
    spawn octavia-api "${api[@]}" "$python" -m gunicorn --workers 1 --threads 12 --timeout 300 "${flags[@]}" \
        --pythonpath "$STATE/etc" --bind "${OCTAVIA_URL#http://}" octavia_app:application
}

await_octavia() {
    await octavia-driver-agent test -S "$STATE/octavia/status.sock"
    await octavia-api api "$OCTAVIA_URL/v2/lbaas/loadbalancers"
}

swap_provider() {
    stop octavia-api &
    stop octavia-driver-agent
    wait
    install_provider "$1"
    start_octavia
    # shellcheck disable=SC2034 # api reads it
    TOKEN=$(token)
    await_octavia
}
