//! `rt_tables` in the forms that distributions and containers give it.

use reconcilers::state::TableName;
use testkit::process::sh;

use crate::host::on_private_host;

fn line(table: u32, name: &str) -> TableName {
    TableName { table, name: name.to_owned() }
}

#[test]
fn a_missing_file_starts_as_a_copy_of_the_distributions() {
    on_private_host(async |host| {
        sh("mkdir /usr/share/iproute2; printf '254 main' >/usr/share/iproute2/rt_tables");
        host.until_seen("rt_tables", &["rt_tables line \"254 main\""]).await;
        for _ in 0..2 {
            host.add(line(1, "br-ex")).await.unwrap();
        }
        assert_eq!(host.seen("rt_tables").len(), 2);
        assert_eq!(
            sh("cd /etc/iproute2; ls; stat -c %a rt_tables; cat rt_tables"),
            "rt_tables\n644\n254 main\n1 br-ex"
        );
    });
}

#[test]
fn a_name_or_number_in_a_drop_in_is_taken() {
    on_private_host(async |host| {
        sh(
            "mkdir -p /etc/iproute2/rt_tables.d; cd /etc/iproute2/rt_tables.d; echo 5 vpn >a.conf; echo 6 no >README",
        );
        host.until_seen("rt_tables", &["rt_tables line \"5 vpn\""]).await;
        for taken in [line(5, "br-ex"), line(6, "vpn")] {
            assert!(host.add(taken).await.unwrap_err().contains("5 vpn"));
        }
    });
}

#[test]
fn a_bind_mounted_file_is_written_through_until_it_is_read_only() {
    on_private_host(async |host| {
        sh("mkdir /etc/iproute2; touch /etc/outside /etc/iproute2/rt_tables
            mount --bind /etc/outside /etc/iproute2/rt_tables");
        host.add(line(1, "br-ex")).await.unwrap();
        assert_eq!(sh("cat /etc/outside"), "1 br-ex");
        assert!(!host.kernel.observed().rt_tables_read_only);
        sh("mount -o remount,bind,ro /etc/iproute2/rt_tables");
        host.until(|| host.kernel.observed().rt_tables_read_only).await;
        assert!(host.add(line(2, "br-vlan")).await.unwrap_err().contains("Read-only file system"));
    });
}

/// Half a line would give the table to another name, and strand all that is in it.
#[test]
fn a_full_disk_leaves_no_half_line_and_no_draft() {
    on_private_host(async |host| {
        sh("mkdir /etc/iproute2; mount -t tmpfs -o nr_blocks=1 none /etc/iproute2; cd /etc/iproute2
            printf \"%$(($(getconf PAGESIZE) - 7))s\\n\" '#' >rt_tables");
        assert!(host.add(line(200, "br-ex")).await.unwrap_err().contains("No space left"));
        assert_eq!(sh("cat /etc/iproute2/rt_tables"), "#");
        sh("cd /etc/iproute2; mv rt_tables ballast");
        assert!(host.add(line(200, "br-ex")).await.unwrap_err().contains("No space left"));
        assert_eq!(sh("ls -A /etc/iproute2"), "ballast");
    });
}

#[test]
fn a_removal_takes_only_our_line_and_the_copy_that_we_have_made() {
    on_private_host(async |host| {
        sh("mkdir /usr/share/iproute2; echo 254 main >/usr/share/iproute2/rt_tables");
        host.add(line(200, "br-ex")).await.unwrap();
        host.remove(line(200, "br-ex")).await.unwrap();
        assert_eq!(sh("ls -A /etc/iproute2"), "");

        sh("printf '200 br-ex\\n201\\tbr-two\\n202 br-three # mine\\n' >/etc/outside
            touch /etc/iproute2/rt_tables; mount --bind /etc/outside /etc/iproute2/rt_tables");
        assert_eq!(ovn_reconciler::kernel::own_table_names().unwrap(), [line(200, "br-ex")]);
        host.remove(line(200, "br-ex")).await.unwrap();
        assert_eq!(sh("cat /etc/outside; echo end"), "201\tbr-two\n202 br-three # mine\nend");
    });
}
