# build-rpm defines "program_version", "package_release" and "tree", which holds the files.
# No macro of systemd's is used, so that rpmbuild on any distribution gives the same package.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global units ovn-reconciler.service ovn-reconciler-octavia.service

Name: ovn-reconciler
Version: %{program_version}
Release: %{package_release}
Summary: BGP and EVPN exposure and Octavia load balancers for OVN
License: Apache-2.0
Requires(post): coreutils
Suggests: frr

%description
Announces the addresses of an OVN node through FRR, in place of ovn-bgp-agent,
and keeps Octavia's load balancers in OVN, in place of ovn-octavia-provider.

Each role has a service. Neither is enabled or started on installation.

%install
cp -a %{tree}/. %{buildroot}

%files
/usr/bin/ovn-reconciler
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/ovn-reconciler
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/ovn-reconciler
%license /usr/share/licenses/ovn-reconciler
%config(noreplace) /etc/default/ovn-reconciler-octavia

%post
[ ! -x /usr/bin/systemd-sysusers ] || systemd-sysusers ovn-reconciler.conf || :
# The package does not own it, because rpm would replace an unchanged one, and so change what a node announces with.
if [ "$1" -eq 1 ] && [ ! -e /etc/ovn-reconciler/ovn-reconciler.toml ]; then
    install -D -m 644 /usr/share/ovn-reconciler/ovn-reconciler.toml /etc/ovn-reconciler/ovn-reconciler.toml
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    # An upgrade restarts what runs, which withdraws nothing. A first installation starts nothing.
    [ "$1" -eq 1 ] || systemctl try-restart %{units} || :
fi

%preun
if [ "$1" -eq 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl stop %{units} || :
    for unit in %{units}; do
        rm -f "/etc/systemd/system/multi-user.target.wants/$unit"
    done
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi
