# needs: perl make gcc libc6-dev
# Builds, tests and installs a module with a part in C.
h2xs -A -n Twice
cd Twice
printf '\nint\ntwice(int n)\nCODE:\n RETVAL = 2 * n;\nOUTPUT:\n RETVAL\n' >>Twice.xs
perl Makefile.PL INSTALL_BASE="$HOME/perl"
make test install
prints 42 perl -I "$HOME/perl/lib/perl5" -M{Twice,threads} -e 'print threads->create(\&Twice::twice, 21)->join'
