apiVersion: v2
name: faults
version: 1.0.0
