# Copy it to .github/workflows/. The steps before the audit stand for your own training.
name: Privacy audit
on: pull_request
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: python train.py # writes model.pt2, train.npz and holdout.npz
      - name: Install the client
        env:
          SEEPAGE_REPOSITORY: ${{ vars.SEEPAGE_REPOSITORY }} # the URL that you clone Seepage from
        run: pipx install "git+$SEEPAGE_REPOSITORY#subdirectory=client"
      - name: Audit
        env:
          SEEPAGE_SERVER: ${{ vars.SEEPAGE_SERVER }}
          SEEPAGE_API_KEY: ${{ secrets.SEEPAGE_API_KEY }}
        run: |
          status=0
          seepage audit --model model.pt2 --members train.npz --non-members holdout.npz \
            --out audit --export summary --export junit || status=$?
          if [ -f audit/summary.md ]; then cat audit/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: privacy-audit
          path: |
            audit/report.html
            audit/junit.xml
