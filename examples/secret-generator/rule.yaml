# A Secret gets what its annotations ask for, in the keys that it lacks. Values that it has already are never touched.
#
#   example.com/passwords: token,pin          a password in each of these keys
#   example.com/basic-auth: admin             `password`, and in `auth` the htpasswd line of this user
#   example.com/tls: web.example.com,10.0.0.1  `tls.key`, and a self-signed `tls.crt` for these hosts
#   example.com/rotate-after: 90d             what was generated is replaced at this age
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: secret-generator}
spec:
  parent:
    apiVersion: v1
    kind: Secret
    when: $.parent.metadata.annotations['example.com/passwords', 'example.com/basic-auth', 'example.com/tls']

  vars:
    asks: "{{parent.metadata.annotations}}"
    age: "{{vars.asks.[example.com/rotate-after]}}"

  patches:
    passwords:
      when: $.vars.asks['example.com/passwords']
      target: parent
      onDelete: keep
      replaceWhen: $.now >= addDuration($.self.metadata.annotations['example.com/passwords-at'], $.vars.age)
      fields:
        metadata: {annotations: {example.com/passwords-at: {$once: "{{now}}"}}}
        stringData:
          $each: "{{words vars.asks.[example.com/passwords]}}"
          "{{item}}": {$once: "{{random 32}}"}

    basicAuth:
      # A line or a certificate that somebody else has made would not fit a new password or key.
      when: $.vars.asks['example.com/basic-auth'] && ($.vars.asks['example.com/basic-auth-at'] || !coalesce($.parent.data.auth, false))
      target: parent
      onDelete: keep
      # The last test holds when the line is as it was made, and the password is not.
      replaceWhen: >-
        !$.self.data.password || $.now >= addDuration($.self.metadata.annotations['example.com/basic-auth-at'], $.vars.age) ||
        $.self.metadata.annotations['example.com/line'] == sha256($.self.data.auth) &&
        $.self.metadata.annotations['example.com/line-and-password'] != sha256(concat($.self.data.auth, $.self.data.password))
      fields:
        $let:
          password: "{{coalesce (b64dec self.data.password) (random 32)}}"
          line: "{{coalesce (b64dec self.data.auth) (concat (trim vars.asks.[example.com/basic-auth]) ':' (bcrypt password))}}"
        metadata:
          annotations:
            example.com/basic-auth-at: {$once: "{{now}}"}
            # The line has a salt, so these two let nobody test a guess at the password.
            example.com/line: {$once: "{{sha256 (b64enc line)}}"}
            example.com/line-and-password: {$once: "{{sha256 (concat (b64enc line) (b64enc password))}}"}
        stringData:
          password: {$once: "{{password}}"}
          auth: {$once: "{{line}}"}

    tls:
      when: $.vars.asks['example.com/tls'] && ($.vars.asks['example.com/tls-at'] || !coalesce($.parent.data['tls.crt'], false))
      target: parent
      onDelete: keep
      replaceWhen: "!$.self.data['tls.key'] || $.now >= addDuration($.self.metadata.annotations['example.com/tls-at'], $.vars.age)"
      fields:
        metadata: {annotations: {example.com/tls-at: {$once: "{{now}}"}}}
        stringData:
          $let:
            key: "{{coalesce (b64dec self.data.[tls.key]) (privateKey 'ecdsa')}}"
            hosts: "{{words vars.asks.[example.com/tls]}}"
          tls.key: {$once: "{{key}}"}
          tls.crt: {$once: "{{certificate key (dict 'hosts' hosts)}}"}
