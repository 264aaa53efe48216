# For the DaemonSet: no privileged container, and so no Xid and no RDMA probes.
spec:
  template:
    spec:
      containers:
        - name: gpuhealthd
          env:
            - {name: GPUHEALTHD_SKIP, value: "xid,rdma"}
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            # What the command needs to give up root, and the two that it keeps.
            capabilities: {drop: [ALL], add: [CHOWN, SETUID, SETGID, SETPCAP, SYSLOG, IPC_LOCK]}
          volumeMounts:
            - {mountPath: /dev/infiniband, $patch: delete}
      volumes:
        - {name: infiniband, $patch: delete}
