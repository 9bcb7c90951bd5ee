# Installs what the steps for the other Pythons need, so that those only have to run their tests.
source .ci/environments.sh

install_newest_jax
install_python_3_14
install_python_3_15
