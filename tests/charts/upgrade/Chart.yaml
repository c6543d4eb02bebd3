apiVersion: v2
name: upgrade
version: 1.0.0
