% The decision tree of the DeepProbHAR paper (its Figure 6): seven activities
% told apart by six yes-or-no questions about the limbs.
%
% If you have never seen Prolog:
%   %     starts a comment          .    ends a statement
%   :-    reads "if"                ,    reads "and"
%   ;     reads "or"                \+   reads "not"
% A name that starts with a capital is a variable. X is a window of Wi-Fi data.

% The concepts. Each line gives one small neural network a question to answer:
%   nn(network, [input], Answer, [possible answers]) :: question(input, Answer).
% No network is ever told its answer. They learn from activity labels alone,
% through the rules below.
nn(net1, [X], Y, [yes, no]) :: right_lower_leg_moves(X, Y).
nn(net2, [X], Y, [yes, no]) :: right_lower_leg_moves_a_lot(X, Y).
nn(net3, [X], Y, [yes, no]) :: right_upper_arm_moves(X, Y).
nn(net4, [X], Y, [yes, no]) :: left_upper_leg_moves(X, Y).
nn(net5, [X], Y, [yes, no]) :: left_upper_arm_moves(X, Y).
nn(net6, [X], Y, [yes, no]) :: left_forearm_moves(X, Y).

% The activities. The first rule reads: "X shows walking if the right lower leg
% moves, and it moves a lot, and the right upper arm does not move."

% Broad movements of the legs.
activity(X, walk) :-
    right_lower_leg_moves(X, yes),
    right_lower_leg_moves_a_lot(X, yes),
    right_upper_arm_moves(X, no).
activity(X, run) :-
    right_lower_leg_moves(X, yes),
    right_lower_leg_moves_a_lot(X, yes),
    right_upper_arm_moves(X, yes).

% Modest movements of the legs.
activity(X, squat) :-
    right_lower_leg_moves(X, yes),
    right_lower_leg_moves_a_lot(X, no),
    left_upper_leg_moves(X, yes).
activity(X, jump) :-
    right_lower_leg_moves(X, yes),
    right_lower_leg_moves_a_lot(X, no),
    left_upper_leg_moves(X, no).

% The legs are still.
activity(X, wave) :-
    right_lower_leg_moves(X, no),
    left_upper_arm_moves(X, yes).
activity(X, clap) :-
    right_lower_leg_moves(X, no),
    left_upper_arm_moves(X, no),
    left_forearm_moves(X, yes).
activity(X, wipe) :-
    right_lower_leg_moves(X, no),
    left_upper_arm_moves(X, no),
    left_forearm_moves(X, no).
