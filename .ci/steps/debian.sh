# Installs the Debian packages of every step, so that no tool appears in the middle of a test.
source .ci/common.sh

read -ra packages < <(sed -n 's/^install_debian \([a-z]\)/\1/p' .ci/steps/*.sh | xargs)
install_debian "${packages[@]}"
