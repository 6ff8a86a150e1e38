# Runs a script on every node, and serves its metrics. The namespace must allow host access: see docs/fleet.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rtap
data:
  script.rtp: |
    global opens
    probe syscall.{open,openat} { opens[container_id(), execname()]++ }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rtap
spec:
  selector:
    matchLabels: { app: rtap }
  template:
    metadata:
      labels: { app: rtap }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
    spec:
      # To name other containers' processes, and to find their programs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations: [{ operator: Exists }]
      containers:
        - name: rtap
          # Push the image to a registry of yours, and name it here.
          image: localhost/rtap:0.1.0
          args: [/etc/rtap/script.rtp, --listen, ":9100"]
          ports: [{ name: metrics, containerPort: 9100 }]
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtimes' default profiles refuse bpf, or a look into another container.
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              # Enough for system calls, tracepoints and kernel functions. Add what the script needs:
              #   SYSLOG                       names of kernel addresses
              #   SYS_PTRACE, DAC_READ_SEARCH  probes on programs, and user backtraces
              #   SYS_ADMIN                    all that uses perf events, where kernel.perf_event_paranoid is 3
              add: [BPF, PERFMON]
          volumeMounts:
            - { name: script, mountPath: /etc/rtap, readOnly: true }
            # Only --container and --cgroup need this.
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
      volumes:
        - { name: script, configMap: { name: rtap } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
