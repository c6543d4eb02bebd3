name: fleet
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - name: Post the plan
        env:
          CONFIG: ${{ secrets.PLANNER_KUBECONFIG }}
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          (umask 077 && printenv CONFIG >"$KUBECONFIG")
          code=0
          merge="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git#$GITHUB_BASE_REF=$GITHUB_SHA"
          pennant plan -f hub/ --assume-push "$merge" -o markdown >plan.md || code=$?
          if [ -s plan.md ]; then
            gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none
          fi
          # 1 only means that there are changes.
          [ "$code" -le 1 ]

  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    environment: production
    concurrency: apply
    steps:
      - uses: actions/checkout@v4
      - name: Apply, and follow the rollouts
        env:
          CONFIG: ${{ secrets.ADMIN_KUBECONFIG }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          (umask 077 && printenv CONFIG >"$KUBECONFIG")
          kubectl apply --server-side -R -f hub/
          pennant rollout status -f hub/
