# needs: erlang-base
cat >squares.erl <<'END'
-module(squares).
-export([sum/1, main/0]).

sum(Count) ->
    Parent = self(),
    Workers = [spawn(fun() -> Parent ! {self(), N * N} end) || N <- lists:seq(1, Count)],
    lists:sum([receive {Worker, Square} -> Square end || Worker <- Workers]).

main() ->
    io:format("~p ~s", [rpc:call('server@127.0.0.1', squares, sum, [1000]), os:cmd("echo done")]),
    halt().
END
erlc squares.erl
erl -noshell -setcookie shared -name server@127.0.0.1 &
retry sh -c 'epmd -names | grep server'
prints '333833500 done' erl -noshell -setcookie shared -name client@127.0.0.1 -s squares main
