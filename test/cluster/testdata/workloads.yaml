apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
---
apiVersion: v1
kind: Namespace
metadata: {name: ml}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: ml}
spec:
  selector: {matchLabels: {team: nlp}}
  template:
    metadata: {labels: {team: nlp}}
    spec:
      containers:
        - name: main
          image: localhost/sleep:1
          command: [/sh, -c, "exec /sleep 7777 > /dev/nvidiactl"] # every CUDA process has that file open
          resources: {limits: {nvidia.com/gpu: 1}}
---
# These two hold slices of one GPU, and never use it.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook, namespace: ml}
spec:
  selector: {matchLabels: {team: vision}}
  template:
    metadata: {labels: {team: vision}}
    spec:
      containers:
        - {name: main, image: "localhost/sleep:1", resources: {limits: {nvidia.com/gpu.shared: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tune, namespace: ml}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: "localhost/sleep:1", command: [/sleep, "8888"], resources: {limits: {nvidia.com/gpu.shared: 1}}}
