apiVersion: v2
name: welcome
version: 1.0.0
