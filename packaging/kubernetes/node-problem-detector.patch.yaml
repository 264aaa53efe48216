# For node-problem-detector's DaemonSet. Also add this to its container's command:
#   --config.custom-plugin-monitor=/gpuhealthd/node-problem-detector.json
spec:
  template:
    spec:
      initContainers:
        - name: install-gpuhealthd
          image: gpuhealthd
          command: [cp, /opt/gpuhealthd/gpuhealthd, /opt/gpuhealthd/node-problem-detector.json, /gpuhealthd/]
          volumeMounts:
            - {name: gpuhealthd, mountPath: /gpuhealthd}
      containers:
        - name: node-problem-detector
          volumeMounts:
            - {name: gpuhealthd, mountPath: /gpuhealthd, readOnly: true}
            # The folder, not the socket, which a restarted daemon replaces.
            - {name: gpuhealthd-run, mountPath: /run/gpuhealthd, readOnly: true}
      volumes:
        - name: gpuhealthd
          emptyDir: {}
        - name: gpuhealthd-run
          hostPath: {path: /run/gpuhealthd, type: DirectoryOrCreate}
