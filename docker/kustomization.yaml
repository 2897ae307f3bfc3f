# kubectl apply -k docker
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/replicas.yaml
  - kubernetes/proxy.yaml
configMapGenerator:
  - name: zarrgate-proxy
    files: [default.conf=nginx.conf]
images:
  # Name the image that you pushed.
  - name: zarrgate
    newName: zarrgate
    newTag: latest
