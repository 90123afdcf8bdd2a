"""A session of stock ssh, scp, sftp and rsync with the job `box`, for any kind of node."""

import shutil

import pytest

needs_ssh = pytest.mark.skipif(
    not all(map(shutil.which, ["ssh", "scp", "sftp", "rsync"])),
    reason="needs OpenSSH's client and rsync",
)

# All share one connection, which spares each the start of gpujob.
SESSION = r"""
gpujob ssh box --config $WHERE > config
S="-F config -oControlPath=master"
ssh $S -MNf -L "$PWD/web:localhost:8123" -L "$PWD/other:127.0.0.2:8124" box
trap 'ssh $S -O exit box 2>/dev/null' EXIT

echo in | ssh $S box 'cat; echo "$FROM_SETUP"; cat sent.txt; echo err >&2; exit 3' 2> err || echo $?
cat err
TERM=vt100 ssh $S -tt box 'test -t 0 && echo $TERM' < /dev/null 2>/dev/null | tr -d '\r'
echo 'echo from a shell' | ssh $S -T box

mkdir -p up/empty "up/it's -a \$dir"
head -c 5000000 /dev/urandom > "up/it's -a \$dir/naïve file"
: > up/nothing
echo 'echo ran' > up/run.sh
chmod 555 up/run.sh
touch -d @1500000000 up/run.sh
scp $S -rp up box:
scp $S -rp box:up down
diff -r up down
stat -c '%a %Y' down/run.sh
scp $S -Op up/run.sh box:old.sh
scp $S up/nothing box:"up/it's -a \$dir/naïve file"
ssh $S box './old.sh; cat up/it*/* | wc -c'
scp $S box:missing . 2>&1 | grep -o 'No such file'
sftp $S -b- box <<END | grep -v '^sftp>'
mkdir made
put up/run.sh made/a
rename made/a made/b
ln -s b made/c
chmod 600 made/b
rm up/nothing
rmdir up/empty
ls -1 made
END
ssh $S box 'echo $(readlink made/c; stat -c %a made/b; ls up)'

ln -s run.sh up/link
rsync -rlpt -e "ssh $S" up/ box:synced
rsync -rlpt -e "ssh $S" box:synced/ back
diff -r --no-dereference up back

ssh $S box 'for at in 127.0.0.1:8123 127.0.0.2:8124; do
  python -m http.server -b ${at%:*} ${at#*:} < /dev/null > /dev/null 2>&1 &
done'
for end in web other; do
  until python -S -c '
import socket, sys
with socket.socket(socket.AF_UNIX) as peer:
    peer.connect(sys.argv[1])
    peer.sendall(b"GET /sent.txt HTTP/1.0\r\n\r\n")
    print(peer.makefile().readlines()[-1], end="")' $end 2>/dev/null; do sleep 0.2; done
done
"""
EXPECTED = [
    *("in", "exported", "sent", "3", "err", "vt100", "from a shell"),
    *("555 1500000000", "ran", "0", "No such file"),
    *("made/b", "made/c", "b 600 it's -a $dir run.sh"),
    *("sent", "sent"),
]
