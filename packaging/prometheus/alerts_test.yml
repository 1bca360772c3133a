# For `promtool test rules`. A lasting fault is there from minute 5 to minute 44.
rule_files: [alerts.yml]
tests:
  - name: the daemon stops
    interval: 1m
    input_series:
      - {series: 'up{job="ovn-reconciler"}', values: 1x4 0x39 1x20}
      - {series: 'up{job="other"}', values: 0x65}
    promql_expr_test:
      - eval_time: 4m
        expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerDown"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a database is out of reach
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_source_up{role="node",source="southbound"}', values: 1x4 0x39 1x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerSourceLost"}', value: 1}]
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerSourceDown"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: ovs-vswitchd hangs
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="ovs_vswitchd"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerSwitchDown"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: ovn-controller stops
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="ovn_controller"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerControllerDown"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: the flows are deleted
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="integration_bridge"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerNoFlows"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: a mapping is mistyped
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="bridge_mapping"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerBridgeMappingWrong"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: a provider bridge goes
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="provider_bridge"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerProviderBridgeMissing"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: the chassis is deleted
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="chassis"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerChassisMissing"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: zebra hangs
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="zebra"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerZebraDown"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: an aggregate holds addresses back, and for a while covers their gateway
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_bgp_sessions{state="established"}', values: 2x65}
      - {series: 'ovn_reconciler_filtered_addresses', values: 7x65}
      - {series: 'ovn_reconciler_problems{kind="blackhole"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerGatewayBlackholed"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a database is another cloud's
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="mismatch"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerDatabaseMismatch"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: a gateway is fenced
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="fenced"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerGatewayFenced"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: a gateway cannot serve
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_problems{kind="stranded_gateway"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerGatewayStranded"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: addresses stay held
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_addresses{state="held"}', values: 0x4 3x39 0x20}
    promql_expr_test:
      - eval_time: 7m
        expr: *firing
        exp_samples: []
      - eval_time: 9m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAddressesHeld"}', value: 1}]
      - eval_time: 45m
        expr: *firing
        exp_samples: []
  - name: an address flaps twice a minute
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_withdrawals_total', values: 0x4 2+2x39 80x20}
      - {series: 'ovn_reconciler_announcements_total', values: 9x4 11+2x39 89x20}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAddressesFlapping"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a drain and its undrain are a fall, and no flapping
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_addresses{state="announced"}', values: 40x9 2x2 40x52}
      - {series: 'ovn_reconciler_addresses{state="held"}', values: 0x65}
      - {series: 'ovn_reconciler_withdrawals_total', values: 0x9 38x55}
      - {series: 'ovn_reconciler_announcements_total', values: 40x12 78x52}
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAddressesFell"}', value: 1}]
      - eval_time: 13m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 29m
        expr: *firing
        exp_samples: []
  - name: addresses that are held, or wait for FRR, have not fallen
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_addresses{state="announced"}', values: 40x9 0x1 40x7 0x1 40x43}
      - {series: 'ovn_reconciler_addresses{state="held"}', values: 0x9 40x1 0x53}
      - {series: 'ovn_reconciler_withdrawals_total', values: 0x65}
    promql_expr_test:
      - eval_time: 11m
        expr: *firing
        exp_samples: []
      - eval_time: 21m
        expr: *firing
        exp_samples: []
  - name: a node that empties slowly has not fallen
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_addresses{state="announced"}', values: 60-1x60}
      - {series: 'ovn_reconciler_addresses{state="held"}', values: 0x60}
      - {series: 'ovn_reconciler_withdrawals_total', values: 0+1x60}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples: []
      - eval_time: 50m
        expr: *firing
        exp_samples: []
  - name: with every session down there is one alert, not three
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_bgp_sessions{state="established"}', values: 2x4 0x39 2x20}
      - {series: 'ovn_reconciler_bgp_sessions{state="down"}', values: 0x4 2x39 0x20}
      - {series: 'ovn_reconciler_unadvertised_addresses', values: 0x4 7x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerNoBgpSession"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: one session of two is down
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_bgp_sessions{state="established"}', values: 2x4 1x39 2x20}
      - {series: 'ovn_reconciler_bgp_sessions{state="down"}', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerBgpSessionDown"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a policy filters addresses
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_bgp_sessions{state="established"}', values: 2x65}
      - {series: 'ovn_reconciler_unadvertised_addresses', values: 0x4 7x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerNotAdvertised"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: addresses wait
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_addresses{state="waiting"}', values: 0x4 3x39 0x20}
      - {series: 'ovn_reconciler_addresses{state="announced"}', values: 9x65}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAddressesWaiting"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: removals stay held
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_held_changes', values: 0x4 3x39 0x20}
    promql_expr_test:
      - eval_time: 8m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerRemovalsHeld"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a change keeps failing
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_failing_changes', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerChangesFailing"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: an annotation is refused
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_refused_annotations', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAnnotationRefused"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: mgmtd stays locked
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_mgmtd_locked', values: 0x4 1x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerMgmtdLocked"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: drift goes on
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_drift_repairs_total', values: 0x4 1+1x39 40x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerRepeatedDrift"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: one repair is no alert
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_drift_repairs_total', values: 0x4 25x60}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: []
  - name: a reload is refused
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_last_reload_successful', values: 1x4 0x39 1x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerReloadRefused"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: the leader goes, and the standby does not take over
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_lb_leader{instance="a"}', values: 1x4 0x39 1x20}
      - {series: 'ovn_reconciler_lb_leader{instance="b"}', values: 0x65}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerNoLeader"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: a load balancer stays pending
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_lb_oldest_pending_seconds', values: 0x4 0+60x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerLoadBalancerStuck"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: Octavia forgets ten load balancers, until they are pruned
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_lb_unknown', values: 0x4 10x39 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerLoadBalancerUnknown"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
  - name: audits fail
    interval: 1m
    input_series:
      - {series: 'ovn_reconciler_lb_last_audit_successful', values: 1x4 0x39 1x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="OvnReconcilerAuditFailing"}', value: 1}]
      - eval_time: 60m
        expr: *firing
        exp_samples: []
