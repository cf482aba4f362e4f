#!/bin/bash
# Runs at each boot of the machine that scripts/systemd-guest makes.
# shellcheck disable=SC2016
set -euo pipefail
cd /trial
finish() {
  [ $? = 0 ] || { echo "failed: $BASH_COMMAND"; rota jobs --all; journalctl --no-pager --lines 30 --identifier rota; }
  systemctl poweroff
}
trap finish EXIT

# A real login, which ends with the command.
as() { ssh -i key -o StrictHostKeyChecking=no -o LogLevel=ERROR "$1@127.0.0.1" "${@:2}"; }
await() {
  for _ in $(seq 240); do
    if "$@"; then return; fi
    sleep 0.5
  done
  return 1
}
is() { [ "$(rota job "$1" --json 2>/dev/null | jq -r ".$2")" = "$3" ]; }
daemon() { systemctl show --property MainPID --value rota; }
held() { echo "ok: $*"; }

first_boot() {
  [ "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs ]
  ssh-keygen -q -N '' -t ed25519 -f key
  for user in ana bo; do
    useradd --create-home --shell /bin/bash "$user"
    install -D -o "$user" key.pub "/home/$user/.ssh/authorized_keys"
  done
  dpkg --install rota.deb >/dev/null
  [ -e /usr/share/man/man1/rota-submit.1.gz ]
  [ ! -e /usr/bin/sbatch ]
  rota service install --cpus 4
  [ "$(as ana rota run -- id -un) $(as bo rota run -- id -un)" = "ana bo" ]
  as bo 'rota submit --wait --mem 50M -- tail /dev/zero' || true
  is 3 state out_of_memory
  held "jobs of two users, and a memory limit"

  gate='until [ -e /trial/$ROTA_JOB_ID ]; do sleep 0.2; done'
  # As a library does it, in a /dev/shm of the job's own.
  echo "touch /dev/shm/data started; $gate; test -e /dev/shm/data" >program
  as ana "touch /dev/shm/canary; rota submit -- sh /trial/program; until [ -e started ]; do sleep 0.2; done"
  # systemd has cleared up after her.
  await test ! -e /dev/shm/canary
  touch 4
  rota wait 4
  held "shared memory through a logout"

  as bo "rota submit -- sh -c 'touch started; $gate; echo \$ROTA_ATTEMPT'"
  await test -e /home/bo/started
  before=$(daemon)
  dpkg-deb --raw-extract rota.deb next
  sed -i 's/^Version: .*/&+next/' next/DEBIAN/control
  dpkg-deb -Znone --build next next.deb
  dpkg --install next.deb >/dev/null
  [ "$(daemon)" != "$before" ]
  await is 5 state running
  touch 5
  rota wait 5
  [ "$(rota logs 5)" = 1 ]
  held "an upgrade under a running job"

  # A job that names /dev/shm has the box's.
  as ana "rota submit -- sh -c 'touch /dev/shm/named; $gate; test -e /dev/shm/named'"
  await test -e /dev/shm/named
  systemctl restart rota
  rota jobs >/dev/null
  # This logout is later than hers, so hers has had its effect too by then.
  as bo "touch /dev/shm/canary"
  await test ! -e /dev/shm/canary
  touch 6
  rota wait 6
  await test ! -e /dev/shm/named
  held "the box's shared memory through a logout"

  # Without polkit, only root may allow this.
  loginctl enable-linger bo
  as bo rota service install --listen 127.0.0.1:7690 --cpus 1
  as bo 'rota submit --hold -- true'

  as ana "rota submit -- sh -c 'echo \$ROTA_ATTEMPT >> attempts; $gate'; rota submit --hold -- true"
  await test -s /home/ana/attempts
  rota jobs --all --json | jq -c 'map(select(.id != 7) | [.id, .user, .state, .exit_code])' >queue
  trap - EXIT
  systemctl reboot
}

second_boot() {
  await is 7 attempts 2
  rota jobs --all --json | jq -c 'map(select(.id != 7) | [.id, .user, .state, .exit_code])' | cmp - queue
  touch 7
  rota wait 7
  [ "$(xargs </home/ana/attempts)" = "1 2" ]
  held "a reboot requeues, and the queue and the history are whole: $(cat queue)"

  await test -S /home/bo/.local/state/rota/"$(cat /etc/machine-id)"/rota.sock
  as bo 'rota release 1 && rota wait 1'
  as bo 'rota submit --wait --mem 50M -- tail /dev/zero; rota job 2' | grep -q out_of_memory
  (as bo rota doctor || true) | grep -q 'a node of your own'
  as bo rota service remove
  held "an ordinary user's own service"

  systemctl stop rota
  mv /var/lib/rota{,.away}
  if systemctl start rota 2>/dev/null; then false; fi
  mv /var/lib/rota{.away,}
  systemctl start rota
  held "no new cluster in place of a missing folder"

  install -D -o bo /usr/bin/rota /home/bo/bin/rota
  /home/bo/bin/rota service install --cpus 4
  [ "$(readlink "/proc/$(daemon)/exe") $(stat -c %U /usr/local/bin/rota)" = "/usr/local/bin/rota root" ]
  rm /usr/local/bin/rota
  rota service install --cpus 4
  held "root runs no binary that a user can change"

  dpkg --purge rota
  [ "$(daemon)" = 0 ]
  dpkg --install rota.deb >/dev/null
  await is 8 state held
  held "the data outlives the package"
  echo "all held"
}

if [ -e queue ]; then second_boot; else first_boot; fi
