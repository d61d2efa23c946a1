% A person rises from a chair, walks, turns and sits down again: five activities
% of one window, their order, and a rule over time.
% deepprobhar.pl explains the notation.

nn(chair_net, [X], Y, [yes, no]) :: at_the_chair(X, Y).
nn(height_net, [X], Y, [rises, level, falls]) :: body_height(X, Y).
nn(turn_net, [X], Y, [yes, no]) :: changes_direction(X, Y).

activity(X, seated)       :- at_the_chair(X, yes), body_height(X, level).
activity(X, standing_up)  :- at_the_chair(X, yes), body_height(X, rises).
activity(X, walking)      :- at_the_chair(X, no), changes_direction(X, no).
activity(X, turn)         :- at_the_chair(X, no), changes_direction(X, yes).
activity(X, sitting_down) :- at_the_chair(X, yes), body_height(X, falls).

% What can come directly after what. The timeline keeps to this order unless the
% recording clearly breaks it. Edit it at any time: it needs no training.
follows(seated, standing_up).
follows(standing_up, walking).
follows(walking, turn).
follows(turn, sitting_down).
follows(sitting_down, seated).

% "Is standing up at X, and then walks and sits down", all within the next 20 windows.
round_trip(X) :- in_order([standing_up], X, 1), in_order([standing_up, walking, sitting_down], X, 21).

% Your own file can say   :- consult(time).   in place of the rest, which is copied
% from time.pl so that stock DeepProbLog can run this file alone.
in_order([Last], X, N) :- N > 0, activity(X, Last).
in_order([First, Second | Rest], X, N) :-
    activity(X, First), step_on(X, N, Y, M), in_order([Second | Rest], Y, M).
in_order(Activities, X, N) :- step_on(X, N, Y, M), in_order(Activities, Y, M).
step_on(X, N, Y, M) :- N > 1, M is N - 1, next_window(X, Y).
next_window(tensor(window(I)), tensor(window(J))) :- J is I + 1.
