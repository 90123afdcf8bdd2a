# Publishes the image, the chart and the wheel. DEVELOPERS.md lists the settings.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: write

defaults:
  run:
    shell: bash

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Name the image
        run: |
          : "${REGISTRY:?Set the repository variable REGISTRY}"
          echo "IMAGE=$REGISTRY/gpujob:${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"

      - name: Check the versions, and run the unit tests
        run: |
          make test-unit
          .venv/bin/python scripts/check_versions.py "$GITHUB_REF_NAME"

      - name: Check the links of the manual
        run: make docs

      # Nothing is published until all three are built.
      - name: Build the wheel
        run: .venv/bin/pip wheel --no-deps --wheel-dir dist .

      - name: Build the image
        run: |
          docker build --tag "$IMAGE" .
          docker run --rm --read-only "$IMAGE" --version | grep -Fw "${GITHUB_REF_NAME#v}"

      - name: Build the chart, with that image as its default
        run: |
          cp -r deploy/chart "$RUNNER_TEMP/chart"
          sed -i "s|^image: .*|image: $IMAGE|" "$RUNNER_TEMP/chart/values.yaml"
          helm lint --strict "$RUNNER_TEMP/chart"
          helm package "$RUNNER_TEMP/chart" --destination dist

      - name: Publish the image and the chart
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          docker push "$IMAGE"
          helm push dist/*.tgz "oci://$REGISTRY/charts"

      - name: Publish the wheel
        if: vars.PYTHON_UPLOAD_URL != ''
        env:
          TWINE_REPOSITORY_URL: ${{ vars.PYTHON_UPLOAD_URL }}
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.PYTHON_UPLOAD_TOKEN }}
        run: pipx run twine upload --non-interactive dist/*.whl

      - name: Attach the wheel and the chart to a release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
