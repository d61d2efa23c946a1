% Rules over time. Load them with   :- consult(time).   A query may use them without that.
%
% Each looks at the N successive windows that start with X. next_window(X, Y)
% steps to the first window after X that shares no data with it, since windows
% that overlap are not independent evidence. It fails where a recording ends.

% Activity holds in at least K of the N windows. K may be left open.
at_least(0, _, _, _).
at_least(K, Activity, X, N) :- var(K), between(1, N, K), at_least(K, Activity, X, N).
at_least(1, Activity, X, N) :- N > 0, activity(X, Activity).
at_least(K, Activity, X, N) :-
    nonvar(K), K > 1, N >= K, activity(X, Activity), step_on(X, N, Y, M),
    J is K - 1, at_least(J, Activity, Y, M).
at_least(K, Activity, X, N) :-
    nonvar(K), K > 0, N > K, step_on(X, N, Y, M), at_least(K, Activity, Y, M).

% Activity holds in exactly K of the N windows, all of which exist. K may be left open.
count(1, Activity, X, 1) :- activity(X, Activity).
count(0, Activity, X, 1) :- \+ activity(X, Activity).
count(K, Activity, X, N) :-
    activity(X, Activity), step_on(X, N, Y, M), count(J, Activity, Y, M), K is J + 1.
count(K, Activity, X, N) :-
    \+ activity(X, Activity), step_on(X, N, Y, M), count(K, Activity, Y, M).

% Activity holds in every one of the N windows.
throughout(Activity, X, 1) :- activity(X, Activity).
throughout(Activity, X, N) :-
    activity(X, Activity), step_on(X, N, Y, M), throughout(Activity, Y, M).

% The next two are about events. A model answers them from its timeline, which weighs
% each window against its neighbours and the order. The clauses here serve stock
% DeepProbLog and NeuralQuery, which have no timeline and take each window by itself.

% The activities in a list happen in that order, with anything in between.
in_order([Last], X, N) :- N > 0, activity(X, Last).
in_order([First, Second | Rest], X, N) :-
    activity(X, First), step_on(X, N, Y, M), in_order([Second | Rest], Y, M).
in_order(Activities, X, N) :- step_on(X, N, Y, M), in_order(Activities, Y, M).

% Activity happens at least K separate times, however many windows each time lasts.
episodes(0, _, _, _).
episodes(1, Activity, X, N) :- at_least(1, Activity, X, N).
episodes(K, Activity, X, N) :-
    K > 1, activity(X, Activity), step_on(X, N, Y, M), \+ activity(Y, Activity),
    J is K - 1, episodes(J, Activity, Y, M).
episodes(K, Activity, X, N) :-
    K > 1, step_on(X, N, Y, M), episodes(K, Activity, Y, M).

% Of the N windows from X, M are left, and they start with Y.
step_on(X, N, Y, M) :- N > 1, M is N - 1, next_window(X, Y).

% For stock DeepProbLog, where a tensor source named window holds the successive windows.
next_window(tensor(window(I)), tensor(window(J))) :- J is I + 1.
