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
      - alert: OvnReconcilerNotAdvertised
        expr: >
          ovn_reconciler_unadvertised_addresses > 0
          and ignoring (state) ovn_reconciler_bgp_sessions{state="established"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} addresses are in place, but reach no peer. Run ovn-reconciler status."
      - alert: OvnReconcilerAddressesWaiting
        expr: ovn_reconciler_addresses{state="waiting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} addresses wait to be announced. Run ovn-reconciler status."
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
