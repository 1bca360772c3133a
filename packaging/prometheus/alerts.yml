# Alert rules for ovn-reconciler. They expect the scrape job to be named ovn-reconciler.
groups:
  - name: ovn-reconciler
    rules:
      - alert: OvnReconcilerDown
        expr: up{job="ovn-reconciler"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. What it set up stays, but no longer follows OVN.
      - alert: OvnReconcilerSourceDown
        expr: ovn_reconciler_source_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} is out of reach. Run ovn-reconciler status."
      - alert: OvnReconcilerSourceLost
        # It gives way to the alert above. A database's election can set it off, so it should page nobody.
        expr: >
          ovn_reconciler_source_up{role="node"} == 0
          and max_over_time(ovn_reconciler_source_up[2m]) == 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} has just stopped answering."
      - alert: OvnReconcilerSwitchDown
        expr: ovn_reconciler_problems{kind="ovs_vswitchd"} > 0
        labels: {severity: critical}
        annotations:
          summary: ovs-vswitchd is stopped or hangs, so no new connection gets through. Restart it.
      - alert: OvnReconcilerControllerDown
        expr: ovn_reconciler_problems{kind="ovn_controller"} > 0
        labels: {severity: critical}
        annotations:
          summary: >
            ovn-controller is stopped, hangs or is cut off, so the flows do not follow OVN. Run ovn-reconciler
            status.
      - alert: OvnReconcilerNoFlows
        expr: ovn_reconciler_problems{kind="integration_bridge"} > 0
        labels: {severity: critical}
        annotations:
          summary: The integration bridge is missing or has no flows, so every packet is lost. Restart ovn-controller.
      - alert: OvnReconcilerBridgeMappingWrong
        expr: ovn_reconciler_problems{kind="bridge_mapping"} > 0
        labels: {severity: critical}
        annotations:
          summary: ovn-bridge-mappings is mistyped, or lacks a network that is in use here. Run ovn-reconciler status.
      - alert: OvnReconcilerProviderBridgeMissing
        expr: ovn_reconciler_problems{kind="provider_bridge"} > 0
        labels: {severity: critical}
        annotations:
          summary: A bridge of ovn-bridge-mappings is not in Open vSwitch. Run ovn-reconciler status.
      - alert: OvnReconcilerChassisMissing
        expr: ovn_reconciler_problems{kind="chassis"} > 0
        labels: {severity: critical}
        annotations:
          summary: OVN does not know this chassis. Start ovn-controller, or see its log.
      - alert: OvnReconcilerZebraDown
        expr: ovn_reconciler_problems{kind="zebra"} > 0
        labels: {severity: critical}
        annotations:
          summary: zebra is stopped or hangs, so FRR learns of no announcement or withdrawal. Restart FRR.
      - alert: OvnReconcilerDatabaseMismatch
        expr: ovn_reconciler_problems{kind="mismatch"} > 0
        labels: {severity: critical}
        annotations:
          summary: A database does not describe this node. Run ovn-reconciler status.
      - alert: OvnReconcilerGatewayFenced
        expr: ovn_reconciler_problems{kind="fenced"} > 0
        labels: {severity: critical}
        annotations:
          summary: >
            This node has lost its tunnels and OVN, and has withdrawn its gateways' addresses. Restore its network.
      - alert: OvnReconcilerGatewayStranded
        expr: ovn_reconciler_problems{kind="stranded_gateway"} > 0
        labels: {severity: critical}
        annotations:
          summary: >
            Gateways are active on this node and cannot serve, and OVN does not fail them over. Run ovn-reconciler
            drain.
      - alert: OvnReconcilerNoBgpSession
        expr: ovn_reconciler_bgp_sessions{state="established"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No BGP session is established, so this node advertises nothing.
      - alert: OvnReconcilerBgpSessionDown
        expr: >
          ovn_reconciler_bgp_sessions{state="down"} > 0
          and ignoring (state) ovn_reconciler_bgp_sessions{state="established"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some of this node's BGP sessions are down.
      - alert: OvnReconcilerGatewayBlackholed
        expr: ovn_reconciler_problems{kind="blackhole"} > 0
        labels: {severity: critical}
        annotations:
          summary: >
            A blackhole route, such as an aggregate's, covers a provider subnet's gateway, so its VMs cannot answer.
            Run ovn-reconciler status.
      - alert: OvnReconcilerNotAdvertised
        # What FRR filters or aggregates on purpose is not counted here.
        expr: >
          ovn_reconciler_unadvertised_addresses > 0
          and ignoring (state) ovn_reconciler_bgp_sessions{state="established"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} addresses are in place, but a fault keeps them from every peer. Run ovn-reconciler status."
      - alert: OvnReconcilerAddressesWaiting
        expr: ovn_reconciler_addresses{state="waiting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} addresses wait to be announced. Run ovn-reconciler status."
      - alert: OvnReconcilerAddressesHeld
        # A restart of ovn-controller takes less. The hold itself ends after max_hold_age, 10 minutes by default.
        expr: ovn_reconciler_addresses{state="held"} > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >
            {{ $value }} addresses are announced although OVN does not call for them, and will go at max_hold_age.
            Run ovn-reconciler status.
      - alert: OvnReconcilerAddressesFlapping
        # One burst, such as a drain and its undrain, leaves the window before this fires.
        expr: >
          increase(ovn_reconciler_withdrawals_total[10m]) >= 10
          and increase(ovn_reconciler_announcements_total[10m]) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Addresses keep being withdrawn and announced. The log gives the cause of each withdrawal.
      - alert: OvnReconcilerAddressesFell
        # An address that only waits for FRR's answer is still announced, so there must be withdrawals too.
        expr: >
          sum without (state) (ovn_reconciler_addresses{state=~"announced|held"})
          < sum without (state) (ovn_reconciler_addresses{state=~"announced|held"} offset 5m) / 2
          and increase(ovn_reconciler_withdrawals_total[6m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: Over half of this node's addresses were withdrawn in 5 minutes. Unless it was drained, see the log.
      - alert: OvnReconcilerRemovalsHeld
        expr: ovn_reconciler_held_changes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} removals are held, so the node may announce what has gone. Run ovn-reconciler status."
      - alert: OvnReconcilerChangesFailing
        expr: ovn_reconciler_failing_changes > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} changes keep failing. Run ovn-reconciler status."
      - alert: OvnReconcilerAnnotationRefused
        expr: ovn_reconciler_refused_annotations > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} EVPN annotations are refused. Run ovn-reconciler status."
      - alert: OvnReconcilerMgmtdLocked
        expr: ovn_reconciler_mgmtd_locked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: FRR's mgmtd is locked, so no VNI can be built. Run ovn-reconciler status.
      - alert: OvnReconcilerRepeatedDrift
        expr: increase(ovn_reconciler_drift_repairs_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something keeps undoing the daemon's work. Run ovn-reconciler check.
      - alert: OvnReconcilerReloadRefused
        expr: ovn_reconciler_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The configuration on disk was refused, and may stop the next start.
      - alert: OvnReconcilerNoLeader
        expr: sum by (job) (ovn_reconciler_lb_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No daemon leads, so load balancers stay pending.
      - alert: OvnReconcilerLoadBalancerStuck
        expr: ovn_reconciler_lb_oldest_pending_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: A load balancer has been pending for over 5 minutes. Run ovn-reconciler status.
      - alert: OvnReconcilerLoadBalancerUnknown
        expr: ovn_reconciler_lb_unknown > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >
            Octavia does not know {{ $value }} load balancers, or parts of them. They are kept as they are.
            Run ovn-reconciler status.
      - alert: OvnReconcilerAuditFailing
        expr: ovn_reconciler_lb_last_audit_successful == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Audits of the load balancers fail, so drift goes unnoticed.
