# Give intake.toml the key serve.listen = "0.0.0.0:9188", and then:
# kubectl create configmap pg-intake --from-file intake.toml
# kubectl create secret generic pg-intake --from-env-file environment
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pg-intake
spec:
  # The old and the new file must not take turns at defining a job.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: pg-intake }
  template:
    metadata:
      labels: { app: pg-intake }
    spec:
      containers:
        - name: pg-intake
          # The Dockerfile's driver target, from your own registry.
          image: pg-intake:0.3.0
          args: [--json, serve]
          ports:
            - { name: http, containerPort: 9188 }
          # It outlives a restart of the database, so only a long stall restarts it.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 30
            failureThreshold: 10
          envFrom:
            - secretRef: { name: pg-intake }
          volumeMounts:
            - { name: config, mountPath: /etc/pg-intake, readOnly: true }
            # A file is downloaded before it is read.
            - { name: downloads, mountPath: /tmp }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            # Enough for one job at a time with replies of the largest size.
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
