# The agent on every node, sending all pods' logs. See docs/agent.md.
apiVersion: v1
kind: Namespace
metadata:
  name: lancer
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lancer-agent
  namespace: lancer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lancer-agent
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lancer-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lancer-agent}
subjects:
  - {kind: ServiceAccount, name: lancer-agent, namespace: lancer}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lancer-agent
  namespace: lancer
data:
  agent.yaml: |
    server: http://lancer-gateway:7070
    token: "${file:/etc/lancer-token/token}"
    host: "${NODE_NAME}"
    data_dir: /var/lib/lancer-agent
    kubernetes:
      labels: [app, app.kubernetes.io/name]
    inputs:
      - {stream: pods, files: "/var/log/pods/*/*/*.log"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lancer-agent
  namespace: lancer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lancer-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lancer-agent
    spec:
      serviceAccountName: lancer-agent
      # A Service's variables could be taken for the agent's own.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example.com/lancer:0.1.0
          command: [lancer-agent, --config, /etc/lancer/agent.yaml]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
          # Pods' logs belong to root.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/lancer, readOnly: true}
            - {name: token, mountPath: /etc/lancer-token, readOnly: true}
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            - {name: spool, mountPath: /var/lib/lancer-agent}
      volumes:
        - name: config
          configMap: {name: lancer-agent}
        - name: token
          secret: {secretName: lancer-agent}
        - name: logs
          hostPath: {path: /var/log/pods}
        - name: spool
          hostPath: {path: /var/lib/lancer-agent, type: DirectoryOrCreate}
