# Judges each pull request against its base, on one runner and with no stored history.
# Copy it to .github/workflows/, and set BATCH and OPSWEEP.
name: Kernels

on: pull_request

permissions:
  contents: read
  pull-requests: write # for the comment

concurrency:
  group: kernels-${{ github.ref }}
  cancel-in-progress: true

env:
  BATCH: bench/kernels.yaml
  OPSWEEP: git+https://git.example.com/opsweep.git # where pip finds your copy of opsweep

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # HEAD merges the pull request into its base, which is HEAD^1
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$OPSWEEP"
      - name: Compare
        # Exit code 1 is a wrong answer, 3 a regression, and 4 a failed build or no verdict.
        run: opsweep compare HEAD^1 HEAD --batch "$BATCH" --gate --format markdown > "$RUNNER_TEMP/comment.md"
      - name: Summarise
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/comment.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Comment
        # A pull request from a fork has a read-only token, and gets only the summary.
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: |
          if [ -s "$RUNNER_TEMP/comment.md" ]; then
            gh pr comment "$PULL_REQUEST" --body-file "$RUNNER_TEMP/comment.md" --edit-last --create-if-none
          fi
