# kubectl create configmap pg-intake --from-file intake.toml
# kubectl create secret generic pg-intake --from-env-file environment
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pg-intake
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run resumes, so a deferred, stopped or failed one is not repeated at once.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: pg-intake
              # The Dockerfile's driver target, from your own registry.
              image: pg-intake:0.3.0
              args: [--json, run]
              envFrom:
                - secretRef: { name: pg-intake }
              volumeMounts:
                - { name: config, mountPath: /etc/pg-intake, readOnly: true }
                # A file is downloaded before it is read.
                - { name: downloads, mountPath: /tmp }
              resources:
                requests: { cpu: 100m, memory: 64Mi }
                limits: { memory: 512Mi }
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
          volumes:
            - name: config
              configMap: { name: pg-intake }
            - name: downloads
              emptyDir: {}
