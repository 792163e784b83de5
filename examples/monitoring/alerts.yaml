# docs/guides/monitoring.md says what to do about each alert.
#
# last_over_time(...[10m:]) keeps an alert on while the manager or a CSI controller restarts. A wait is measured from the object,
# so a restart does not reset it either.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
spec:
  groups:
    - name: berth
      rules:
        - alert: BerthManagerDown
          expr: absent(berth_manager_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Berth manager leads, or none can be scraped. See the Pods of the Deployment berth-manager.
        - alert: BerthInfraUnreachable
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_longest_wait_seconds{wait="infra"}))[10m:]) > 5 * 60
          labels: {severity: critical}
          annotations:
            summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} cannot use its infra cluster. See the condition InfraReachable.
        - alert: BerthCredentialExpiring
          # Berth renews its own tokens when half of their life is left.
          expr: |
            last_over_time((min by (namespace, cluster, credential) (
              berth_cluster_credential_expiry_timestamp_seconds - clamp_max(berth_cluster_credential_lifetime_seconds / 4, 14 * 24 * 3600)
            ))[10m:]) < time()
          labels: {severity: warning}
          annotations:
            summary: The credential {{ $labels.credential }} of cluster {{ $labels.namespace }}/{{ $labels.cluster }} expires soon, or has expired.

    - name: berth-machines
      rules:
        - alert: BerthMachineNotReady
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_longest_wait_seconds{wait="machine"}))[10m:]) > 15 * 60
          labels: {severity: warning}
          annotations:
            summary: A machine of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has not been Ready for {{ $value | humanizeDuration }}. Run berth doctor.
        - alert: BerthMachineCannotBePlaced
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_machines_unplaceable))[10m:]) > 0
          labels: {severity: warning}
          annotations:
            summary: A machine of cluster {{ $labels.namespace }}/{{ $labels.cluster }} gets no VM. Run berth plan.
        - alert: BerthProvisioningSlow
          expr: histogram_quantile(0.9, sum by (le) (rate(berth_machine_provisioning_seconds_bucket[1h]))) > 600
          labels: {severity: warning}
          annotations:
            summary: One VM in ten takes over ten minutes to run. See the KubevirtMachines' VMProvisioned conditions.
        - alert: BerthWaitingForFencing
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_longest_wait_seconds{wait="fencing"}))[10m:]) > 5 * 60
          labels: {severity: critical}
          annotations:
            summary: A guest of cluster {{ $labels.namespace }}/{{ $labels.cluster }} keeps its volumes until its host is fenced. The condition Fenced names the host.
        - alert: BerthEvacuationBlocked
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_evacuations_blocked))[10m:]) > 0
          labels: {severity: warning}
          annotations:
            summary: A VM of cluster {{ $labels.namespace }}/{{ $labels.cluster }} holds up a host's drain. See the condition Evacuated.
        - alert: BerthEvacuationSlow
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_longest_wait_seconds{wait="evacuation"}))[10m:]) > 2 * 3600
          labels: {severity: warning}
          annotations:
            summary: A VM of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has been leaving its host for {{ $value | humanizeDuration }}. See the condition Evacuated.

    - name: berth-storage
      rules:
        - alert: BerthBridgeNotReady
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_longest_wait_seconds{wait="bridge"}))[10m:]) > 15 * 60
          labels: {severity: critical}
          annotations:
            summary: A StorageBridge of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has not been Ready for {{ $value | humanizeDuration }}. Run berth doctor.
        - alert: BerthAttachmentStuck
          expr: last_over_time((max by (namespace, cluster, operation) (berth_csi_attachment_longest_wait_seconds))[10m:]) > 10 * 60
          labels: {severity: critical}
          annotations:
            summary: A volume of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has waited {{ $value | humanizeDuration }} to {{ $labels.operation }}. See the tenant's VolumeAttachments.
        - alert: BerthCSICallsFailing
          expr: |
            sum by (namespace, cluster, method) (rate(berth_csi_call_duration_seconds_count{code!="OK"}[10m]))
              / sum by (namespace, cluster, method) (rate(berth_csi_call_duration_seconds_count[10m])) > 0.5
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: Most {{ $labels.method }} calls of cluster {{ $labels.namespace }}/{{ $labels.cluster }} fail. See the Events of the tenant's claims and pods.
        - alert: BerthCSIControllerIdle
          expr: last_over_time((max by (namespace, cluster) (berth_csi_leader))[10m:]) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No CSI controller of cluster {{ $labels.namespace }}/{{ $labels.cluster }} holds the lease. Check that the tenant's API server answers.
        - alert: BerthCSIControllerNotScraped
          expr: |
            last_over_time((max by (namespace, cluster) (berth_cluster_bridges - berth_cluster_bridges_not_ready))[10m:]) > 0
              unless on (namespace, cluster) berth_csi_leader
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Prometheus does not reach the CSI controller of cluster {{ $labels.namespace }}/{{ $labels.cluster }}, so a stuck volume would raise no alert.
        - alert: BerthStorageNearLimit
          expr: last_over_time((max by (namespace, cluster, resource) (berth_cluster_limit_used_ratio))[10m:]) >= 0.9
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} uses {{ $value | humanizePercentage }} of a limit on {{ $labels.resource }}. See its StorageBridge's status.usage.
        - alert: BerthVolumesOrphaned
          expr: last_over_time((max by (namespace, cluster) (berth_cluster_orphaned_volumes))[10m:]) > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has volumes or snapshots that its tenant no longer knows. Run berth volumes.
        - alert: BerthVolumesLeftBehind
          expr: sum(increase(berth_deleted_cluster_orphans_total[1d])) > 0
          labels: {severity: warning}
          annotations:
            summary: A cluster that was deleted in the last day left orphaned volumes or snapshots. Run berth volumes.
