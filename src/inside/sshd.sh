# shellcheck shell=sh
# Serves one ssh connection on standard input and output, inside a job. $1 has the public keys.
set -eu
sshd=$(PATH=$PATH:/usr/sbin:/sbin command -v sshd) || {
  echo "rota: $ROTA_NODE has no sshd; install OpenSSH's server there. It need not be running" >&2
  exit 127
}
# Root's sshd wants its empty folder.
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT
ssh-keygen -q -t ed25519 -N '' -f "$own/host_key"
printf '%s\n' "$1" >"$own/keys"

# sshd gives a login none of its own variables, so those that describe the job are named.
names='ROTA_[A-Z_]*|SLURM_[A-Z_]*|[A-Z_]*_VISIBLE_DEVICES|[A-Z]*_NUM_THREADS|[A-Z_]*MASTER_[A-Z]*'
names="$names|TMPDIR|XDG_RUNTIME_DIR|DOCKER_HOST|OMPI_MCA_[a-z_]*|PRTE_MCA_[a-z_]*|HYDRA_[A-Z_]*"
variables=$(env | grep -E "^($names)="'[^"\\]*$' | sed 's/.*/"&"/' | tr '\n' ' ')
cat >"$own/config" <<CONFIG
HostKey "$own/host_key"
AuthorizedKeysFile "$own/keys"
AuthenticationMethods publickey
AllowUsers "$(id -un)"
StrictModes no
UsePAM no
LogLevel ERROR
Subsystem sftp internal-sftp
SetEnv $variables
CONFIG
"$sshd" -i -f "$own/config" -E "$own/log" || { cat "$own/log" >&2; exit 1; }
