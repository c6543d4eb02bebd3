replicas: 1
memory: 512Mi
claims: false
