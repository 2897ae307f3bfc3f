# nginx with ../nginx.conf. Point an Ingress at the Service "zarrgate".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zarrgate-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: zarrgate-proxy }
  template:
    metadata:
      labels: { app: zarrgate-proxy }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nginx
          image: docker.io/nginxinc/nginx-unprivileged:stable-alpine
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            tcpSocket: { port: http }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/nginx/conf.d, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: zarrgate-proxy }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: zarrgate
spec:
  selector: { app: zarrgate-proxy }
  ports:
    - { port: 80, targetPort: http }
