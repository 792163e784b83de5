apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
spec:
  groups:
    - name: berth
      rules:
        - alert: BerthMachineCannotBePlaced
          expr: sum by (outcome) (increase(berth_topology_decisions_total{outcome=~"TopologyConflict|ImmediateBinding|InvalidTemplate"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A machine gets no VM ({{ $labels.outcome }}). Run berth plan.
        - alert: BerthProvisioningSlow
          expr: histogram_quantile(0.9, sum by (le) (rate(berth_machine_provisioning_seconds_bucket[1h]))) > 600
          labels: {severity: warning}
          annotations:
            summary: One VM in ten takes over ten minutes to run. See the KubevirtMachines' VMProvisioned conditions.
        - alert: BerthEvacuationBlocked
          expr: sum(increase(berth_evacuations_total{outcome="blocked"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A VM holds up a host's drain. See the KubevirtMachines' Evacuated conditions.
        - alert: BerthCSICallsFailing
          expr: |
            sum by (namespace, method) (rate(berth_csi_call_duration_seconds_count{code!="OK"}[10m]))
              / sum by (namespace, method) (rate(berth_csi_call_duration_seconds_count[10m])) > 0.5
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: Most {{ $labels.method }} calls fail in {{ $labels.namespace }}. See the Events of the tenant's claims and pods.
        - alert: BerthCSIControllerIdle
          expr: max by (namespace, job) (berth_csi_leader) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No CSI controller holds its tenant's lease in {{ $labels.namespace }}. Check that the tenant's API server answers.
