% One limb at a time, two exercises of the whole body, and no activity.
%
% The descriptions come from the activities' names and were not checked against video.

nn(left_arm_net,  [X]) :: left_arm_moves(X).
nn(right_arm_net, [X]) :: right_arm_moves(X).
nn(left_leg_net,  [X]) :: left_leg_moves(X).
nn(right_leg_net, [X]) :: right_leg_moves(X).

% Most combinations of limbs are none of the seven.
intended(gaps).

arms(X, none)  :- \+ left_arm_moves(X), \+ right_arm_moves(X).
arms(X, left)  :- left_arm_moves(X), \+ right_arm_moves(X).
arms(X, right) :- \+ left_arm_moves(X), right_arm_moves(X).
arms(X, both)  :- left_arm_moves(X), right_arm_moves(X).

legs(X, none)  :- \+ left_leg_moves(X), \+ right_leg_moves(X).
legs(X, left)  :- left_leg_moves(X), \+ right_leg_moves(X).
legs(X, right) :- \+ left_leg_moves(X), right_leg_moves(X).
legs(X, both)  :- left_leg_moves(X), right_leg_moves(X).

activity(X, none)         :- arms(X, none),  legs(X, none).
activity(X, left_arm)     :- arms(X, left),  legs(X, none).
activity(X, right_arm)    :- arms(X, right), legs(X, none).
activity(X, left_leg)     :- arms(X, none),  legs(X, left).
activity(X, right_leg)    :- arms(X, none),  legs(X, right).
activity(X, stretch)      :- arms(X, both),  legs(X, none).
activity(X, jumping_jack) :- arms(X, both),  legs(X, both).
