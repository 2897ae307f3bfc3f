# Three replicas, each with a cache volume of its own. The claim "archive" must exist, and hold the NetCDF files.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zarrgate
spec:
  serviceName: zarrgate-replicas
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: zarrgate }
  template:
    metadata:
      labels: { app: zarrgate }
    spec:
      automountServiceAccountToken: false
      # Service links would add ZARRGATE_* variables that are not settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: zarrgate
          image: zarrgate
          args: [serve, archive=/data, --cache-size, 80GiB, --log-format, json]
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: archive, mountPath: /data, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: archive
          persistentVolumeClaim: { claimName: archive, readOnly: true }
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: zarrgate-replicas
spec:
  clusterIP: None
  selector: { app: zarrgate }
  ports:
    - { name: http, port: 8080 }
---
# A Service for each replica gives nginx an address that outlives the pod.
apiVersion: v1
kind: Service
metadata: { name: zarrgate-0 }
spec:
  selector: { statefulset.kubernetes.io/pod-name: zarrgate-0 }
  ports: [{ port: 8080 }]
---
apiVersion: v1
kind: Service
metadata: { name: zarrgate-1 }
spec:
  selector: { statefulset.kubernetes.io/pod-name: zarrgate-1 }
  ports: [{ port: 8080 }]
---
apiVersion: v1
kind: Service
metadata: { name: zarrgate-2 }
spec:
  selector: { statefulset.kubernetes.io/pod-name: zarrgate-2 }
  ports: [{ port: 8080 }]
