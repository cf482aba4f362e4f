# Installs or upgrades rota on the Debian and Ubuntu boxes of the group `lab`, and makes them one cluster.
#
#   ansible-playbook -i hosts ansible.yml -e package=rota_0.2.0_amd64.deb
#
# The first box founds the cluster, or must be a member of it. A box's variable `rota_options` is a
# list of options for `rota up`. Running jobs go on.
- name: Install rota
  hosts: lab
  become: true
  # So that a quorum stays up, and the first box is there for the others.
  serial: 1
  vars:
    founder: "{{ groups['lab'][0] }}"
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ package }}"
        dest: /var/cache/rota.deb
        mode: "0644"

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/rota.deb

    - name: Get an invitation
      ansible.builtin.command: rota invite --expires 5m
      delegate_to: "{{ founder }}"
      when: inventory_hostname != founder
      register: invitation
      changed_when: false
      no_log: true

    - name: Start or join
      ansible.builtin.command:
        argv: "{{ ['rota', 'service', 'install'] + rota_options | default([]) + ([] if invitation is skipped else ['--join', '-']) }}"
        stdin: "{{ invitation.stdout | default('') }}"
      changed_when: true
