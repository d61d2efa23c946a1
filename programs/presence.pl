% Is anyone in the room, and what are they doing? Five activities told apart by
% four yes-or-no questions. deepprobhar.pl explains the notation.

nn(presence_net, [X], Y, [yes, no]) :: someone_is_present(X, Y).
nn(motion_net, [X], Y, [yes, no]) :: body_moves(X, Y).
nn(travel_net, [X], Y, [yes, no]) :: body_travels(X, Y).
nn(speed_net, [X], Y, [yes, no]) :: travels_fast(X, Y).

activity(X, walk) :-
    someone_is_present(X, yes),
    body_moves(X, yes),
    body_travels(X, yes),
    travels_fast(X, no).
activity(X, run) :-
    someone_is_present(X, yes),
    body_moves(X, yes),
    body_travels(X, yes),
    travels_fast(X, yes).
activity(X, jump) :-
    someone_is_present(X, yes),
    body_moves(X, yes),
    body_travels(X, no).
activity(X, sit) :-
    someone_is_present(X, yes),
    body_moves(X, no).
activity(X, empty) :-
    someone_is_present(X, no).
