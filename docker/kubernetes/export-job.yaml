# One export shared by eight pods: kubectl create -f docker/kubernetes/export-job.yaml
# The claim "archive" holds the files and their index; "export" must be ReadWriteMany.
apiVersion: batch/v1
kind: Job
metadata:
  name: zarrgate-export
spec:
  completionMode: Indexed
  # The same number as in --part.
  completions: 8
  parallelism: 8
  # A part that is run again resumes.
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: export
          image: zarrgate
          args:
            - export
            - /data/archive.parq
            - /export/archive.zarr
            - --chunks=time=-1,lat=4,lon=4
            - --part=$(PART)/8
          env:
            - name: PART
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: archive, mountPath: /data, readOnly: true }
            - { name: export, mountPath: /export }
            - { name: scratch, mountPath: /cache }
      volumes:
        - name: archive
          persistentVolumeClaim: { claimName: archive, readOnly: true }
        - name: export
          persistentVolumeClaim: { claimName: export }
        - name: scratch
          emptyDir: {}
