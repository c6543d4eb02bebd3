apiVersion: v2
name: lifecycle
version: 1.0.0
