name: torchtrend
description: Measures your code on the old and the new torch when a pull request changes the pin.
branding:
  icon: trending-up
  color: orange

inputs:
  command:
    description: Your program, such as `python train.py`. By default, what [tool.torchtrend] names.
    default: ""
  workloads:
    description: Workload files, folders or names to measure, one on each line.
    default: ""
  args:
    description: More flags for `torchtrend gate`, such as `--threshold 10% --remedies`.
    default: ""
  project:
    description: The folder of your project within the repository.
    default: "."
  network:
    description: With true, the program may reach the network. By default it reaches no server.
    default: "false"
  unconfined:
    description: With true, the program runs even where the kernel cannot protect the runner's files.
    default: "false"
  name:
    description: Names the comment and the artifact. Give each job of a matrix its own.
    default: torchtrend
  python-version:
    description: The Python that runs torchtrend, 3.11 or later.
    default: "3.12"
  token:
    description: The token that writes the comment. With an empty one, there is no comment.
    default: ${{ github.token }}

outputs:
  answer:
    description: safe, not_safe, unknown, unchanged or error.
    value: ${{ steps.gate.outputs.answer }}
  old:
    description: The torch that the base pins.
    value: ${{ steps.gate.outputs.old }}
  new:
    description: The torch that the pull request pins.
    value: ${{ steps.gate.outputs.new }}

runs:
  using: composite
  steps:
    # The job's own Python stays as it is, so each step below sets this one's library path itself.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # hashFiles() cannot see an action's own files, which lie outside the workspace.
    - id: key
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        files=(cli core dashboard migrations server worker workloads pyproject.toml requirements.lock)
        sums=$(find "${files[@]}" -type f -print0 | sort -z | xargs -0 sha256sum)
        echo "hash=$(sha256sum <<<"$PYTHON $RUNNER_TEMP $sums" | cut -c -16)" >>"$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/torchtrend-venv
        key: torchtrend-${{ runner.os }}-${{ runner.arch }}-${{ steps.key.outputs.hash }}

    - id: install
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        . scripts/bootstrap.sh
        venv=$RUNNER_TEMP/torchtrend-venv
        make_venv "$venv"
        use_pip_index "$venv"
        "$venv/bin/uv" pip install --quiet --python "$venv" --compile-bytecode -c requirements.lock .

    # The cache is saved before the pull request's code runs, and so even if the gate fails. Other
    # pull requests can read only what a run on their base branch has saved: see docs/ci.md.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/torchtrend-venv
        key: ${{ steps.cache.outputs.cache-primary-key }}

    # In a container job the checkout belongs to another user, so git refuses to read it, and
    # actions/checkout trusts it only during its own step. The setting goes when the container does.
    - id: trust
      shell: bash
      working-directory: ${{ inputs.project }}
      run: |
        cd -P .
        while [ ! -e .git ] && [ "$PWD" != / ] && [ ! . -ef "$GITHUB_WORKSPACE" ]; do cd ..; done
        if [ -e .git ] && command -v git >/dev/null && ! git rev-parse 2>/dev/null; then
          git config --global --add safe.directory "$PWD"
        fi

    # Inputs arrive as variables, so that no shell runs them. -I keeps the pull request's files
    # from being imported.
    - id: gate
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_WORKLOADS: ${{ inputs.workloads }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_NETWORK: ${{ inputs.network }}
        INPUT_UNCONFINED: ${{ inputs.unconfined }}
        NAME: ${{ inputs.name }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        bin=$RUNNER_TEMP/torchtrend-venv/bin page=$RUNNER_TEMP/torchtrend.html
        rm -f "$page"
        exec "$bin/python" -I -m torchtrend.cli.action "$bin/torchtrend" gate --github --name "$NAME" --html "$page"

    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/torchtrend.html
        if-no-files-found: ignore
        overwrite: true
