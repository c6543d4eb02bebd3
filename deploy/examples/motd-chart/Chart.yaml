apiVersion: v2
name: motd
description: A message of the day, to try Pennant with
version: 1.0.0
