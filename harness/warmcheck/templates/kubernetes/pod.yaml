# Every Pod of `warmcheck run --kubernetes` starts from this one. Put in what your cluster needs.
# warmcheck adds the image, the command, the GPUs and the case's variables to the container `vllm`.
apiVersion: v1
kind: Pod
spec:
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  # runtimeClassName: nvidia
  # imagePullSecrets:
  #   - name: registry
  containers:
    - name: vllm
      # resources:
      #   requests: { cpu: "8", memory: 32Gi }
      #   limits: { memory: 64Gi }
      # env:
      #   - name: HF_TOKEN
      #     valueFrom:
      #       secretKeyRef: { name: hugging-face, key: token }
      # volumeMounts:
      #   - { name: models, mountPath: /root/.cache/huggingface }
  # Without a volume for models, every Pod downloads its model while it holds its GPUs.
  # volumes:
  #   - name: models
  #     persistentVolumeClaim: { claimName: models }
